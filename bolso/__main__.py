from bolso.cli import main

main()
