"""A broker's place in the cluster, and the one broker that watches over the others."""
