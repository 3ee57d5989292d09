"""torchrun, with its store listening on loopback alone. By itself it listens on every interface."""

import socket

from torch.distributed import TCPStore, run
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous


def loopback_store(host, port, *arguments, **options):
    listener = socket.create_server(("127.0.0.1", port))
    return TCPStore(host, port, *arguments, **options, master_listen_fd=listener.detach())


if __name__ == "__main__":
    static_tcp_rendezvous.TCPStore = loopback_store
    run.main()
