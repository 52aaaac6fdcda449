"""Reading any raster as 8-bit RGB tiles whose pixels are square in meters.

Start at `scene`, which plans how a raster is read, and `tiles`, which streams it. They build on:

- opening: `source`, `remote`, `vsi`, `dependencies`, `gdal_warnings`, `gdal_messages`
- rasters in memory: `array_dataset`, `shared_dataset`
- metadata: `georeference`, `acquisition`, `name_dates`, `bands`, `pixel_format`, `layout`, `sparse`, `overviews`
- pixel values: `sheets`, `fill`, `mask_source`, `masks`, `sample_windows`, `stretch`, `rendering`, `image`
- geometry: `grid`, `resample`, `downsampling`, `vector_projection`, `aoi`, `footprint`
- streaming: `chunk_reader`, `chunk_buffer`, `block_cache`, `thread_pool`
"""
