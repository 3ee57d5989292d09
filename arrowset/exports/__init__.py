"""Where rows go: files, other libraries, and the screen."""
