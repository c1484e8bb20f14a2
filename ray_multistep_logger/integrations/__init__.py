"""Adapters for training frameworks. Each imports its framework, so import the one you need."""
