"""Circuits as plain data, lowered to Programs. Nothing here knows a circuit language or torch."""
