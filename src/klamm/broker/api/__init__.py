"""Handlers. They translate between wire messages and the broker; the rules live in the layers below."""
