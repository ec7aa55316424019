from kernelgym.cli.main import main

main()
