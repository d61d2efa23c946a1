"""`python -m neurosym_har`, which is also how torchrun starts the commands."""

from neurosym_har.cli import main

main()
