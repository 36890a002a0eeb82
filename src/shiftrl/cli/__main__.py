from shiftrl.cli import main

main()
