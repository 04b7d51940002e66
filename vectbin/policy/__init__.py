"""What is secret, from the user's words to addresses of one file.

Options and TOML (`source`, `file`) are parsed by `grammar` into a `ParsedPolicy`, which is well-formed but still holds
names. `resolve` checks it against an `Image` and gives the frozen `Policy` that the analysis reads. `write` is the
inverse: `from_toml(to_toml(policy))` is the same policy. Nothing is passed over in silence, since that could leave a
secret unfollowed: an unknown key or name, or a contradiction, is an InputError that names its line or option. In a run
on several files, `homes` gives each entry its file. `limits` holds the effort that a run may spend.
"""
