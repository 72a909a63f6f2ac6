import { post } from "../api.js";
import { byId } from "../dom.js";
import { onSubmit } from "../messages.js";

onSubmit(byId("password"), async (fields) => {
  try {
    await post("/me/password", fields);
    location.assign("/ui/account?changed=1");
  } catch ({ message }) {
    Object.assign(byId("refusal"), { textContent: message, hidden: false });
  }
});
