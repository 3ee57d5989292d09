"""Views over stored rows. Building one copies no row."""
