from nrd_pyro.cli.commands import main

main()
