"""What a release promises: programs written against it keep working, and data that it stored opens whole."""
