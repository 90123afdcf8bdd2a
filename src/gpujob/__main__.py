from gpujob.cli import main

main()
