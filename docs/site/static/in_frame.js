// Runs inside a picture's frame. As file:// or in a sandbox, the page around cannot measure it.
document.documentElement.style.colorScheme = "light dark"; // Or its corners are white in the dark.
document.body.style.cssText = "margin: 0; padding: 0; max-width: none";
new ResizeObserver(() => {
  parent.postMessage({ pictureHeight: Math.ceil(document.body.getBoundingClientRect().height) }, "*");
}).observe(document.body);
