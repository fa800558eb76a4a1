from factoralg.cli import main

main()
