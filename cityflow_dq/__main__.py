from cityflow_dq.cli import main

main()
