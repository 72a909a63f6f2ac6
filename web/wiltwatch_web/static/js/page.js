/** What the server wrote into this page: the viewer, translations, and the page's own data. */
export const page = JSON.parse(document.getElementById("page-data").textContent);
