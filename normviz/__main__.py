from normviz.cli import main

raise SystemExit(main())
