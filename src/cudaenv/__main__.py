from cudaenv.cli.main import main

raise SystemExit(main())
