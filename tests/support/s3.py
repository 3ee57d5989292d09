"""A real S3 server on loopback: SeaweedFS if `weed` is on the PATH, and otherwise moto."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid

KEY, SECRET = "dummy-key", "dummy-secret-0123456789"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


class S3Server:
    def __init__(self, folder, seaweed=True):
        self.folder, self.ports, self.weed = folder, free_ports(8), seaweed and shutil.which("weed")
        self.options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{self.ports[0]}",
            "client_kwargs": {"region_name": "us-east-1"},
        }

    def _command(self):
        if not self.weed:
            return [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.ports[0])]
        identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        config = os.path.join(self.folder, "s3.json")
        with open(config, "w") as file:
            json.dump({"identities": [identity]}, file)
        names = [f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")]
        flags = [f"-{name}={port}" for name, port in zip(names, self.ports)]
        flags += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        flags += ["-volume.max=50", "-master.volumeSizeLimitMB=1024", "-master.raftHashicorp"]
        return [self.weed, "server", "-s3", f"-dir={self.folder}", f"-s3.config={config}", *flags]

    def __enter__(self):
        import s3fs

        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        with open(os.path.join(self.folder, "log"), "w") as log:
            self.process = subprocess.Popen(self._command(), stdout=log, stderr=log, cwd=self.folder)
        quick = {"config_kwargs": {"retries": {"max_attempts": 0}}, "skip_instance_cache": True}
        self.fs, deadline = s3fs.S3FileSystem(**self.options, **quick, use_listings_cache=False), time.monotonic() + 90
        while True:
            try:
                socket.create_connection(("127.0.0.1", self.ports[0])).close()
                if not self.fs.exists("bucket"):
                    self.fs.call_s3("create_bucket", Bucket="bucket")
                self.fs.pipe({f"bucket/ready/{number}": bytes(2**18) for number in range(16)})  # It grows volumes now.
                self.fs = s3fs.S3FileSystem(**self.options, skip_instance_cache=True, use_listings_cache=False)
                return self
            except Exception:
                if time.monotonic() > deadline or self.process.poll() is not None:
                    self.stop()
                    raise
                time.sleep(0.2)

    def url(self):
        return f"s3://bucket/{uuid.uuid4().hex}"

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __exit__(self, *exception):
        self.stop()
