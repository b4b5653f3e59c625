name: csu_fast
display_name: csu_fast
categories: [Image Processing]
contributions:
  commands:
    - id: csu_fast.denoise
      title: Denoise an image with no clean examples
      python_name: csu_fast.napari_plugin.widget:DenoiseWidget
  widgets:
    - command: csu_fast.denoise
      display_name: Denoise
