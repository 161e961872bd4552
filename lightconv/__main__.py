from lightconv.cli import main

raise SystemExit(main())
