from clickmask.cli.main import main

main()
