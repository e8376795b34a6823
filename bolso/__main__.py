from bolso.cli import main

# A child process that multiprocessing starts imports this module, and must not run the command.
if __name__ == "__main__":
    main()
