"""`python -m probreg`."""

from probreg.cli import main

main()
