package daemon

import _ "connectrpc.com/connect"
