"""What an output says about itself: enough to repeat its second scan, and to tell which code stands for which site."""
