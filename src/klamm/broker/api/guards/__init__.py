"""What stands between a request and its handler when the broker has an authorizer.

Each route lists its rules. A rule refuses the request, or passes on the part that the caller may ask for, or
strikes from the answer what the caller may not see. A refusal never depends on whether the thing exists.
"""
