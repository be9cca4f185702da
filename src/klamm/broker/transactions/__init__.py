"""The transaction coordinator: two-phase commit, with `__transaction_state` as its record of decisions."""
