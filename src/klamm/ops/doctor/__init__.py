"""`klamm doctor`. `survey` asks the cluster, and each check is a pure function of the answers."""
