"""A `Report` as one screen of text, as JSON, SARIF or an HTML page, and the added code as assembly text.

These are formats: the driver has already decided each site's status, and nothing here changes one. The package adds
only what helps a reader: source lines, listings, an order by likely importance, and warnings about files that check
themselves. All forms take their verdict from `headlines` and their order from `groups`, so they agree. Text from the
input stays text in each of them. `report.schema.json` defines the JSON form, which has a version.
"""
