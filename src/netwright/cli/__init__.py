"""The command line: a thin layer over `netwright.api`."""
