"""The `tracefuzz` command, for a checkout and for `ray job submit`."""

from fuzzer.cli.main import main

if __name__ == "__main__":
    main()
