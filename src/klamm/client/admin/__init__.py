"""The admin client. Each family of calls has a file; `admin.py` joins them, and adds the blocking face."""
