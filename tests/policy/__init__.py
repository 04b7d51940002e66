"""Policy files, and matching between builds."""
