"""Full-size screens, which display a lab and send it commands."""
