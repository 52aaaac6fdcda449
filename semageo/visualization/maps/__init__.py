"""Maps of detections, changes and counts: a layer → `MapContent` → a page. `page.py` has the flow."""
