// Makes each picture's frame as tall as in_frame.js says.
addEventListener("message", ({ source, data }) => {
  for (const frame of document.querySelectorAll("iframe.picture")) {
    if (frame.contentWindow === source && data.pictureHeight > 0) frame.style.height = `${data.pictureHeight}px`;
  }
});
