"""The attack networks of Nasr, Shokri and Houmansadr, and what they are shown."""
