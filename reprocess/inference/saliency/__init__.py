"""The sweep network, its saliency maps, and the DM and S/N fitted to them."""
