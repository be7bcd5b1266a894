from robolit.cli import main

raise SystemExit(main())
