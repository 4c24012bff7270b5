"""All that the Python of Ferrule knows of Linux and ELF. `csrc/ferrule_platform.h` is C's share."""
