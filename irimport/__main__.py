"""`python -m irimport`."""

from irimport.cli import main

main()
