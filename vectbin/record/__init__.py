"""What an output says about itself: enough to repeat its second scan, and to tell which code stands for which site.

`write.encode` turns a `Record` into the bytes of a note, and `read.read_record` turns those back. `schema` is the
stored format, which has a version; the files of earlier releases must still open. A record is a claim and not evidence:
anyone can have written it, so reading checks each type and each address of added code, and `driver.audit` analyses that
code afresh.
"""
