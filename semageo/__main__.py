"""`python -m semageo`."""

from semageo.cli.main import main

if __name__ == "__main__":
    main()
