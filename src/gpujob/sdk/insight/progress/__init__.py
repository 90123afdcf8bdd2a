"""How far training has got, from what its script prints anyway."""
