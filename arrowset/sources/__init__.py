"""Where rows come from: one file format a module, each giving batches."""
