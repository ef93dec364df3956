"""Users' code as it was written for the release, which must keep working as it stands.

Do not edit these files: the stored runs hold their digests.
"""
