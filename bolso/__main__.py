from bolso.cli import main

# A child process imports this module again.
if __name__ == "__main__":
    main()
