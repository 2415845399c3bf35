from torchtrend.cli.main import main

main()
