"""`python -m msgflux` is the `msgflux` command."""

from msgflux.cli import main

if __name__ == "__main__":
    main()
