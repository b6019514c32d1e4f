"""Views of the components of a signature. All text that depends on a component's type is here."""
